"""Tests of constraints, of terms and of nested fits."""
