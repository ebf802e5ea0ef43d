"""Support vector machines whose model is a plane, solved in the space of the features."""
