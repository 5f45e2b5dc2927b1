"""The HTML reports of evaluations, studies, commissioning, comparisons and monitoring."""
