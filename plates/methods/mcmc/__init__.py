"""Answers from Markov chains: Gibbs sampling and NUTS."""
