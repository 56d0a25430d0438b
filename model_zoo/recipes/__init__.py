"""How each family is trained."""

from model_zoo.recipes import ladder
from model_zoo.recipes.center_net import CenterNetRecipe, TripletRecipe
from model_zoo.recipes.ssd import SsdRecipe
from model_zoo.recipes.yolo import SingleScaleRecipe, YoloRecipe
from model_zoo.training.recipe import Recipe

_DETECTORS = SsdRecipe(), YoloRecipe(), SingleScaleRecipe(), CenterNetRecipe(), TripletRecipe()
RECIPES: dict[str, Recipe] = {**{recipe.family: recipe for recipe in _DETECTORS}, **ladder.RECIPES}
