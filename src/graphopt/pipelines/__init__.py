"""The passes that can be named, and the order that their declarations put them in."""
