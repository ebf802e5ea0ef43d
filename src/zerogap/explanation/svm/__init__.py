"""The derivation of a support vector machine."""
