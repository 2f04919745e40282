"""A Gymnasium env in two worker processes, made harder by a callback as the agent improves."""

from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TimeLimit

from policygrad import Trainer


class NarrowingTrack(CartPoleEnv):
    def set_half_width(self, metres):
        self.x_threshold = metres


def narrow_the_track(metrics, trainer):
    if metrics["mean_reward"] > 50:
        trainer.call_envs("set_half_width", 1.0)


def make_env():
    return TimeLimit(NarrowingTrack(), 500)


with Trainer("ppo", make_env, n_workers=2, callbacks=[narrow_the_track]) as trainer:
    trainer.train(30_000)
    widths = trainer.call_envs("get_wrapper_attr", "x_threshold")
    score = trainer.evaluate()["mean_reward"]
print(f"Return {score:.0f} after training on tracks of half-width {set(widths)}")
