"""Reviewing what a kiosk's visitors asked, and turning the questions that went badly into cases."""
