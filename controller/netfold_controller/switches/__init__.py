"""The controller's side of the P4 program: a module for each control that has tables."""
