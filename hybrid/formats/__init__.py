"""Reading and writing files. Nothing here unpickles or evaluates, and every save is atomic."""
