"""What torchvision, timm and DALI call our arguments, for the error that meets one of their names."""

from collections.abc import Collection

from tfdata.core.errors import UsageError, listed

_THEIRS = {
    "area_fraction": "scale random_area min_area max_area",
    "aspect": "ratio random_aspect_ratio min_aspect max_aspect",
    "angle": "degrees",
    "degrees": "angle",
    "attempts": "num_attempts",
    "bits": "bits_to_keep",
    "classes": "num_classes",
    "label": "labels_getter",
    "smoothing": "label_smoothing",
    "alpha": "mixup_alpha cutmix_alpha",
    "factor": "sharpness_factor contrast_factor saturation_factor",
    "hue": "hue_factor",
    "fill": "value fill_value fill_values img_mean pad_if_needed",
    "value": "fill mode",
    "interpolation": "antialias interp_type resample",
    "size": "output_size crop expand",
    "shorter": "resize_shorter min_size",
    "longer": "resize_longer",
    "height": "resize_y",
    "width": "resize_x",
    "horizontal": "mirror",
    "layout": "output_layout",
    "mode": "output_type",
    "exif": "apply_exif_orientation adjust_orientation",
    "num_ops": "num_layers n",
    "magnitude": "m",
    "weights": "choice_weights",
    "p": "prob probability",
    "kernel_size": "window_size",
    "sample_rate": "new_freq",
    "nfft": "n_fft",
    "nfilter": "n_mels num_mel_bins",
    "window_step": "hop_length",
    "window_length": "win_length",
}
"""By our name."""
_NO_NEED = {
    "inplace": "operators never change their input, and fusing spares the copies; leave it out",
    "p": "to apply this one at random, write Compose(operator, p=...)",
    "padding": "put Pad(padding) before this operator",
    "transforms": "pass the operators one after another",
    "scale": "Convert always scales between the dtypes' ranges; Normalize(dtype=...) keeps the numbers",
    "device": "the device is chosen for the whole plan, by run(device=...)",
}


class UnknownArgumentError(UsageError, TypeError):
    """A `TypeError`, as Python raises for any other unknown argument."""


def check_arguments(operator: str, given: Collection[str], known: Collection[str]) -> None:
    for name in (name for name in given if name not in known):
        ours = [each for each, theirs in _THEIRS.items() if each in known and name in theirs.split()]
        if ours:
            advice = f"here that is {ours[0]}"
        elif name in _NO_NEED and (name != "scale" or operator == "Convert"):
            advice = _NO_NEED[name]
        else:
            advice = f"it takes {listed(known)}"
        raise UnknownArgumentError(f"there is no argument {name!r}; {advice}", stage=operator)
