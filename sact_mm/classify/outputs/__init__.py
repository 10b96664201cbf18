"""What becomes of predictions: lines, files, the report, and their accuracy. Nothing here needs torch."""
