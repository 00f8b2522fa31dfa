"""Case tables, profiles and shipped baselines."""
