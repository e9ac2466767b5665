"""Cross-validated training of classifiers."""
