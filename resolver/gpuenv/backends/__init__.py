"""The tools and servers that gpuenv talks to. Only here is their wording known."""
