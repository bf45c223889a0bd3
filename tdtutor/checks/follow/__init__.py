"""`follow`, `mark` and `watch(follow=True)`: where did two pieces of a batch meet?"""
