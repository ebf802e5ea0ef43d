"""The steps of `zerogap fit`."""
