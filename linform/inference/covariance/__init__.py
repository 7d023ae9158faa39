"""The covariances that ``cov_type`` chooses among."""
