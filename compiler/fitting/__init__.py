"""The evidence of many cases, as one trace over their parameters."""
