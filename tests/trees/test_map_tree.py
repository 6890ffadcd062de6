"""The one walk over a tree."""

from collections import OrderedDict

from anybatch.extend import map_tree
from tests.support import Example, Point


def test_leaves_come_before_their_container_and_classes_stay():
    tree, paths = OrderedDict(a=Point(1, [2]), b=Example(3, None)), []

    def doubled(path, node):
        paths.append(path)
        return 2 * node if isinstance(node, int) else node

    made = map_tree(doubled, tree)
    assert made == OrderedDict(a=Point(2, [4]), b=Example(6, None)) and type(made["a"]) is Point
    assert paths == ["a.x", "a.y.0", "a.y", "a", "b.x", "b.y", "b", ""]
    assert tree == OrderedDict(a=Point(1, [2]), b=Example(3, None))


def test_a_container_is_passed_whole_on_request_or_inside_itself():
    tree = {"whole": [1, 2], "twice": [[3]] * 2}
    tree["own"], seen = tree, []
    map_tree(lambda path, node: seen.append(path), tree, is_leaf=lambda path, node: path == "whole")
    assert seen == ["whole", "twice.0.0", "twice.0", "twice.1.0", "twice.1", "twice", "own", ""]
