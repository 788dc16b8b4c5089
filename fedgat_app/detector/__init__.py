"""A site's trained detector, over plain arrays: the network, the trees and their blend."""
