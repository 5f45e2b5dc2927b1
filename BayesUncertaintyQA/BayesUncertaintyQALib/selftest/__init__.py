"""The cases of BayesUncertaintyQATest. Each module has a `run_test(driver)`, and acts as a user would."""
