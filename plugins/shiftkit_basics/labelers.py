from shiftkit.parts import Labels, PseudoLabeler, View
from shiftkit_basics import ArgmaxSpec


class Argmax(PseudoLabeler[ArgmaxSpec]):
    def forward(self, view: View) -> Labels:
        return Labels.certain(view.logits.argmax(1))
