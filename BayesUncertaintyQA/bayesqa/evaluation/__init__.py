"""Scoring models on labelled cases: evaluation, commissioning and the study of all methods."""
