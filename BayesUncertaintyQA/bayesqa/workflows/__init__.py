"""Complete tasks, from input paths to results, shared by all front ends."""
