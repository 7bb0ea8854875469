"""Unity ML-Agents builds, driven from an interpreter of their own."""
