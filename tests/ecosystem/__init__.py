"""Other people's programs, unchanged, against three brokers. scripts/ecosystem runs them."""
