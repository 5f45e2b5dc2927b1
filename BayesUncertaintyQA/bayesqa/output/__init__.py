"""Result directories, the worklist and review records."""
