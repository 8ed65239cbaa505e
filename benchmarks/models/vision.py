"""Image models, as their papers describe them. Each takes the framework `t`, which is evenflame or PyTorch."""


def _conv_norm(nn, inputs, outputs, size, stride=1, *, dilation=1, groups=1, activation=None):
    padding = dilation * (size // 2)
    layers = [nn.Conv2d(inputs, outputs, size, stride, padding, dilation, groups, bias=False), nn.BatchNorm2d(outputs)]
    return nn.Sequential(*layers, *([activation(inplace=True)] if activation else []))


def _residual(t, body, shortcut, activation):
    class Residual(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.shortcut, self.activation = body, shortcut, activation

        def forward(self, x):
            return self.activation(self.body(x) + self.shortcut(x))

    return Residual()


def _basic_block(nn, inputs, width, stride):
    return [_conv_norm(nn, inputs, width, 3, stride, activation=nn.ReLU), _conv_norm(nn, width, width, 3)]


def _bottleneck(nn, inputs, width, stride):
    return [
        _conv_norm(nn, inputs, width, 1, activation=nn.ReLU),
        _conv_norm(nn, width, width, 3, stride, activation=nn.ReLU),
        _conv_norm(nn, width, 4 * width, 1),
    ]


def _classifier(nn, features, classes):
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, classes)]


def _resnet(t, block, depths, classes):
    nn, channels = t.nn, 64
    layers = [_conv_norm(nn, 3, channels, 7, 2, activation=nn.ReLU), nn.MaxPool2d(3, 2, 1)]
    for stage, depth in enumerate(depths):
        for stride in [2 if stage else 1] + [1] * (depth - 1):
            body = nn.Sequential(*block(nn, channels, 64 << stage, stride))
            outputs = body[-1][0].out_channels
            keeps_shape = stride == 1 and outputs == channels
            shortcut = nn.Identity() if keeps_shape else _conv_norm(nn, channels, outputs, 1, stride)
            layers.append(_residual(t, body, shortcut, nn.ReLU(inplace=True)))
            channels = outputs
    return nn.Sequential(*layers, *_classifier(nn, channels, classes))


def resnet18(t, classes=1000):
    return _resnet(t, _basic_block, (2, 2, 2, 2), classes)


def resnet50(t, classes=1000):
    return _resnet(t, _bottleneck, (3, 4, 6, 3), classes)


# Expansion, output channels, blocks, and the first block's stride.
_MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def mobilenet_v2(t, classes=1000):
    nn, channels = t.nn, 32
    layers = [_conv_norm(nn, 3, channels, 3, 2, activation=nn.ReLU6)]
    for expansion, outputs, depth, first_stride in _MOBILENET_STAGES:
        for stride in [first_stride] + [1] * (depth - 1):
            wide = channels * expansion
            body = nn.Sequential(
                *([_conv_norm(nn, channels, wide, 1, activation=nn.ReLU6)] if expansion > 1 else []),
                _conv_norm(nn, wide, wide, 3, stride, groups=wide, activation=nn.ReLU6),
                _conv_norm(nn, wide, outputs, 1),
            )
            keeps_shape = stride == 1 and outputs == channels
            layers.append(_residual(t, body, nn.Identity(), nn.Identity()) if keeps_shape else body)
            channels = outputs
    layers.append(_conv_norm(nn, channels, 1280, 1, activation=nn.ReLU6))
    return nn.Sequential(*layers, *_classifier(nn, 1280, classes))


def deeplab_head(t, channels=512, classes=21, dilations=(6, 12, 18)):
    """DeepLab v3's pyramid of dilated convolutions, for features such as (batch, channels, 33, 33)."""
    nn, width = t.nn, 256

    class Pyramid(nn.Module):
        def __init__(self):
            super().__init__()
            dilated = [_conv_norm(nn, channels, width, 3, dilation=gap, activation=nn.ReLU) for gap in dilations]
            self.branches = nn.ModuleList([_conv_norm(nn, channels, width, 1, activation=nn.ReLU), *dilated])
            self.overall = nn.Sequential(
                nn.AdaptiveAvgPool2d(1), _conv_norm(nn, channels, width, 1, activation=nn.ReLU)
            )

        def forward(self, x):
            views = [branch(x) for branch in self.branches]
            return t.cat([*views, self.overall(x).expand_as(views[0])], 1)

    return nn.Sequential(
        Pyramid(),
        _conv_norm(nn, (len(dilations) + 2) * width, width, 1, activation=nn.ReLU),
        _conv_norm(nn, width, width, 3, activation=nn.ReLU),
        nn.Conv2d(width, classes, 1),
    )
