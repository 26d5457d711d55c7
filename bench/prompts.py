"""Unrelated prompts, for benchmarks in which the text matters."""

PROMPTS = [
    "Explain how a canal lock lifts a boat, step by step.",
    "Write a Python function that merges overlapping date ranges, with three tests.",
    "Beschreibe ausführlich, wie man Sauerteigbrot backt.",
    "A tank fills in 6 hours and drains in 9. Work out how long it takes to fill with the drain open.",
    "Tell a long story about a lighthouse keeper who collects lost gloves.",
    "What are the arguments for and against a tax on land values?",
    "Écris une lettre à un propriétaire au sujet d'un chauffage en panne.",
    "Design the SQL tables for a library that lends tools, and explain each.",
    "How does the immune system tell the body's own cells from others?",
    "Plan a week of walking in the mountains for two beginners, day by day.",
]
