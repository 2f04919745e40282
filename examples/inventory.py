"""A shop that orders a product each day, and the base-stock rule that runs it today."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LEAD_DAYS = 3
SEASON_DAYS = 56
MAX_ORDER = 30
DEMAND_BY_WEEKDAY = 4, 4, 5, 6, 12, 18, 7
PRICE = 5.0
UNIT_COST = 3.0
HOLDING_COST = 0.25
DELIVERY_FEE = 4.0


class Inventory(gym.Env):
    """An order takes three days to come. Customers who find the shelf empty go elsewhere."""

    def __init__(self):
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, np.inf, (1,)),
            on_order=spaces.Box(0, MAX_ORDER, (LEAD_DAYS,)),  # the next to arrive first
            weekday=spaces.Discrete(7),
        )
        self.action_space = spaces.Box(0, MAX_ORDER, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        self.weekday = int(self.np_random.integers(7))
        self.stock = 10
        self.on_order = [8] * LEAD_DAYS
        return self.get_observation(), {}

    def step(self, action):
        order = round(float(action[0]))
        arrived = self.on_order.pop(0)
        self.on_order.append(order)
        demand = int(self.np_random.poisson(DEMAND_BY_WEEKDAY[self.weekday]))
        sold = min(demand, self.stock + arrived)
        self.stock += arrived - sold
        self.day += 1
        self.weekday = (self.weekday + 1) % 7
        costs = {"holding": HOLDING_COST * self.stock, "delivery": DELIVERY_FEE * (order > 0)}
        profit = (PRICE - UNIT_COST) * sold - sum(costs.values())
        info = {"lost_sales": demand - sold, "stock": self.stock, "costs": costs}
        return self.get_observation(), profit, False, self.day == SEASON_DAYS, info

    def get_observation(self):
        return {
            "stock": np.array([self.stock], np.float32),
            "on_order": np.array(self.on_order, np.float32),
            "weekday": self.weekday,
        }


def base_stock(observation, safety_stock=4):
    """Order up to the expected demand through the day of delivery, plus `safety_stock`."""
    days = (observation["weekday"] + np.arange(LEAD_DAYS + 1)) % 7
    level = np.take(DEMAND_BY_WEEKDAY, days).sum() + safety_stock
    position = observation["stock"].sum() + observation["on_order"].sum()
    return np.clip([level - position], 0, MAX_ORDER)
