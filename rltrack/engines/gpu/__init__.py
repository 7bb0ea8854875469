"""What only a GPU needs: batching over seeds, fusing and CUDA graphs."""
