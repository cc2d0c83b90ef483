"""What looks into a trained model: word alignment, the exposure gap and samples."""
