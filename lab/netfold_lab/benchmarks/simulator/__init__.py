"""What docs/simulator.md reports. Run each as a module."""
