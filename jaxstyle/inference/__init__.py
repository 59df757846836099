"""Model + controls + picture -> picture."""
