from functools import partial
from itertools import cycle
from statistics import fmean

import gymnasium as gym

from tdtutor.checking import case, same, unchanged

HINTS = [
    'Ask two questions for each student on each step: did *this* course end (`"_final_info"`), and '
    'did *this* student get a score (`"_mark"`)?',
    'When a course ends, the top-level score is the entry test. Look in `info["final_info"]` '
    'instead, which has a `"_mark"` of its own. Either dict may lack `"mark"` altogether.',
    'Let `ended = "final_info" in info and info["_final_info"][student]`, and read from '
    '`info["final_info"] if ended else info`. Add the score only if its mask is true. Then, if '
    "`ended`, close the course, with `None` if it has no scores.",
]

DEBRIEF = (
    "One mask chose the dict to read, and another said whether its score was real. The values "
    "could not have told you: a failed quiz and no quiz are both 0, and an entry test looks like "
    "any other score."
)


def course_means(infos, students):
    means = [[] for _ in range(students)]
    for student in range(students):
        scores = []
        for info in infos:
            ended = "final_info" in info and info["_final_info"][student]
            source = info["final_info"] if ended else info
            if "mark" in source and source["_mark"][student]:
                scores.append(source["mark"][student])
            if ended:
                means[student].append(sum(scores) / len(scores) if scores else None)
                scores = []
    return means


SOLUTION = course_means


class Student(gym.Env):
    """Takes its courses in turn, over and over. A course has a score or None for each step."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, courses):
        self.courses = cycle(courses)

    def reset(self, *, seed=None, options=None):
        self.left = list(next(self.courses))
        return 0, {"mark": 3.0}

    def step(self, action):
        score = self.left.pop(0)
        return 0, 0.0, not self.left, False, {} if score is None else {"mark": float(score)}


# What each case tries, its steps, each student's courses, and the right answer.
CASES = [
    ("one student, and a quiz on every step", 3, [[[1, 5, 6]]], [[4.0]]),
    ("courses that end at different times", 3, [[[2, 5]], [[1, 4, 7]]], [[3.5], [4.0]]),
    ("steps with no quiz", 3, [[[None, 4, 5]], [[None, None, 2]]], [[4.5], [2.0]]),
    ("scores of 0", 3, [[[0, 5, 1]], [[None, 4, 0]], [[0, None, 0]]], [[2.0], [2.0], [0.0]]),
    ("no quiz on one student's last step", 2, [[[5, None]], [[1, 6]]], [[5.0], [3.5]]),
    ("a course with no quiz", 5, [[[None, None], [4]], [[1, 2, 6, 7]]], [[None, 4.0, None], [4.0]]),
    ("courses of one step", 3, [[[0], [3], [None]], [[6, 3]]], [[0.0, 3.0, None], [4.5]]),
    ("no finished course", 2, [[[1, 2, 3]], [[4, None, 5]]], [[], []]),
    ("scores that repeat", 6, [[[3, 3, 1, None, 3, 7]], [[3, 2, 2]]], [[3.4], [7 / 3, 7 / 3]]),
    ("scores with fractions", 2, [[[0.5, 1.25]], [[None, 2.5]]], [[0.875], [2.5]]),
]


def check(answer):
    for what, steps, students, expected in CASES:
        makers = [partial(Student, courses) for courses in students]
        envs = gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
        envs.reset()
        infos = [envs.step([0] * len(students))[-1] for _ in range(steps)]
        envs.close()
        quizzes = "; ".join(
            f"student {number} has " + " then ".join(map(str, (courses * steps)[: len(means) or 1]))
            for number, (courses, means) in enumerate(zip(students, expected, strict=True))
        )
        with case(f"{what} ({steps} steps; by step, {quizzes})"):
            with unchanged(infos=infos):
                result = answer(infos, len(students))
            same(result, expected, "means")


def means_by(read, infos, students, mean=fmean):
    """The right bookkeeping, around a `read(info, student, ended)` that gives a score or None."""
    means = [[] for _ in range(students)]
    for student in range(students):
        scores = []
        for info in infos:
            ended = "final_info" in info and info["_final_info"][student]
            if (score := read(info, student, ended)) is not None:
                scores.append(score)
            if ended:
                means[student].append(mean(scores) if scores else None)
                scores = []
    return means


def masked(info, student):
    return info["mark"][student] if "mark" in info and info["_mark"][student] else None


def right_score(info, student, ended):
    return masked(info["final_info"] if ended else info, student)


def count_the_entry_test(infos, students):
    return means_by(lambda info, student, ended: masked(info, student), infos, students)


def final_info_for_all(infos, students):
    def read(info, student, ended):
        return masked(info.get("final_info", info), student)

    return means_by(read, infos, students)


def ignore_the_mask(infos, students):
    def read(info, student, ended):
        source = info["final_info"] if ended else info
        return source["mark"][student] if "mark" in source else None

    return means_by(read, infos, students)


def zero_means_absent(infos, students):
    def read(info, student, ended):
        return right_score(info, student, ended) or None

    return means_by(read, infos, students)


def fall_back_to_the_top_level(infos, students):
    def read(info, student, ended):
        final = masked(info.get("final_info", {}), student)
        return masked(info, student) if final is None else final

    return means_by(read, infos, students)


def zero_for_no_quiz(infos, students):
    return [[mean or 0.0 for mean in means] for means in course_means(infos, students)]


def know_the_entry_test_by_value(infos, students):
    def read(info, student, ended):
        score = right_score(info, student, ended)
        return None if score == 3 and not ended else score

    return means_by(read, infos, students)


def cast_the_scores_to_int(infos, students):
    return means_by(right_score, infos, students, lambda scores: fmean(map(int, scores)))


def keep_the_scores_in_a_set(infos, students):
    return means_by(right_score, infos, students, lambda scores: fmean(set(scores)))


def keep_the_last_four_scores(infos, students):
    return means_by(right_score, infos, students, lambda scores: fmean(scores[-4:]))


def round_the_means(infos, students):
    return means_by(right_score, infos, students, lambda scores: round(fmean(scores), 1))


WRONG = [
    count_the_entry_test,
    final_info_for_all,
    ignore_the_mask,
    zero_means_absent,
    fall_back_to_the_top_level,
    zero_for_no_quiz,
    know_the_entry_test_by_value,
    cast_the_scores_to_int,
    keep_the_scores_in_a_set,
    keep_the_last_four_scores,
    round_the_means,
]
