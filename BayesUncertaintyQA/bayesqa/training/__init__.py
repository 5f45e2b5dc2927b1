"""From a data set to a model directory."""
