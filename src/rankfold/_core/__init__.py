"""What every solver shares: errors, the input check, labels, stopping and results."""
