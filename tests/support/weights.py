"""Give an untrained network weights that detect things."""

import torch


def rescale_weights(network, run, heads):
    """Scale each convolution so that its output has a standard deviation of 1 when `run` is called.

    `heads` maps the end of a layer's name to the mean and standard deviation that it gets instead.
    """
    targets = {
        layer: next((target for end, target in heads.items() if name.endswith(end)), None)
        for name, layer in network.named_modules()
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d) and "dfl" not in name
    }

    def rescale(layer, _inputs, output):
        if layer not in targets:
            return output
        target = targets.pop(layer)
        raw = output - (0 if layer.bias is None else layer.bias[:, None, None])
        mean, std = target or (0, 1)
        centre = raw.mean((0, 2, 3)) * (target is not None and raw[0, 0].numel() > 1)
        gain = std / (raw - centre[:, None, None]).std()
        layer.weight *= gain
        if layer.bias is not None:
            layer.bias.copy_(mean - gain * centre)
        return raw * gain + (0 if layer.bias is None else layer.bias[:, None, None])

    hooks = [layer.register_forward_hook(rescale) for layer in targets]
    with torch.no_grad():
        for layer in network.modules():
            if hasattr(layer, "running_var"):  # so that a norm loaded under the wrong name shows
                layer.running_var.uniform_(0.8, 1.2)
                layer.running_mean.uniform_(-0.1, 0.1)
                layer.weight.uniform_(0.6, 1.0)
        network.eval()
        run()
    for hook in hooks:
        hook.remove()
    return network
