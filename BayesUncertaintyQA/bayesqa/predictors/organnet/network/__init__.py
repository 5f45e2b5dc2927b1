"""OrganNet2.5D, its stochastic layers and the locator."""
