"""Learns grouping and placement together by REINFORCE, after HSDAG (Duan et al., NeurIPS 2024)."""
