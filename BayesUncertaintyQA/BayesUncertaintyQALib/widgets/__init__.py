"""The Qt panel, one file to a section. It does no arithmetic."""
