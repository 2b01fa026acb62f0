"""The IR: its types and nodes, and how programs are built, validated, evaluated and stored."""
