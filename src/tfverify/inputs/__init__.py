"""What workloads are given: digits, text, photos, weights and the user's own model."""
