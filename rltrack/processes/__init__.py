"""Child processes. Workers, copies of an env, filming and Unity all use this one transport."""
