"""The widgets of the docks. Each shows a part of the session and passes the user's wishes on."""
