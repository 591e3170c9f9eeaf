"""Reports: their content, the gate, and the formats they are written in."""
