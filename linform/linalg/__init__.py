"""Row blocks to a triangular factor: cross-products, rank and refinement."""
