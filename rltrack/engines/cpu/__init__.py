"""Running a tape on a CPU as plain C. What C does not do well stays in torch, between segments.

tape ─ lowering ─> steps ─ fusion ─> fewer steps ─ printing ─> C ─ compiler ─> program
"""
