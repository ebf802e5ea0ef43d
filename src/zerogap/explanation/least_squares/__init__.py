"""The derivation of a least-squares fit."""
