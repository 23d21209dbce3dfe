"""An editor learned from a data set's own labels: a masked residual GAN, after StarGAN (Choi et al., 2018)."""
