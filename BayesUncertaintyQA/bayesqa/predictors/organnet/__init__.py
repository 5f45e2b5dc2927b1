"""From a scan to a posterior: locate, sample, map back."""
