"""Writes made-up hourly electricity prices: train.csv, validation.csv and test.csv."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
hours = np.arange(24)
first_day = pd.Timestamp("2025-01-01")

for name, n_days in {"train": 120, "validation": 20, "test": 20}.items():
    morning = rng.uniform(0.03, 0.12, (n_days, 1)) * np.exp(-((hours - 8) ** 2) / 6)
    evening = rng.uniform(0.10, 0.30, (n_days, 1)) * np.exp(-((hours - 19) ** 2) / 6)
    sun = rng.uniform(0.00, 0.08, (n_days, 1)) * np.exp(-((hours - 13) ** 2) / 8)
    prices = 0.12 + morning + evening - sun + rng.normal(0, 0.015, (n_days, 24))
    times = pd.date_range(first_day, periods=prices.size, freq="h")
    table = pd.DataFrame({"time": times, "price": prices.ravel().round(4)})
    table.to_csv(f"{name}.csv", index=False)
    first_day += pd.Timedelta(days=n_days)
