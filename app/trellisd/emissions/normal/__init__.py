"""What the families of normal readings share. Each is a regression on [1, lagged readings]."""
