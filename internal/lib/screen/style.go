package screen

// Colour is one of a terminal's eight. The empty one is its default.
type Colour string

// colours are in the order of their codes, in which red counts 1, green 2 and blue 4.
var colours = [8]Colour{"black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"}

// Style is how text looks.
type Style struct {
	Text, Background        Colour
	Bold, Italic, Underline bool
}

// with returns the style after the parameters of a "select graphic rendition" sequence.
func (s Style) with(codes []int) Style {
	for len(codes) > 0 {
		code := codes[0]
		codes = codes[1:]
		switch {
		case code == 0:
			s = Style{}
		case code == 1 || code == 22:
			s.Bold = code == 1
		case code == 3 || code == 23:
			s.Italic = code == 3
		case code == 4 || code == 24:
			s.Underline = code == 4
		case code == 38:
			s.Text, codes = extendedColour(codes)
		case code == 48:
			s.Background, codes = extendedColour(codes)
		case code == 58: // an underline's colour, whose parameters must not pass for codes
			_, codes = extendedColour(codes)
		case code/10 == 3 || code/10 == 9:
			s.Text = basicColour(code % 10)
		case code/10 == 4 || code/10 == 10:
			s.Background = basicColour(code % 10)
		}
	}
	return s
}

func basicColour(number int) Colour {
	if number >= len(colours) {
		return ""
	}
	return colours[number]
}

// extendedColour returns the nearest of the eight to one of 256, or to a red, a green and a blue, and the codes after it.
func extendedColour(codes []int) (Colour, []int) {
	const indexed, direct = 5, 2
	const firstOfCube, firstGrey, cubeStep = 16, 232, 51
	switch {
	case len(codes) >= 4 && codes[0] == direct:
		return nearest(codes[1], codes[2], codes[3]), codes[4:]
	case len(codes) < 2 || codes[0] != indexed:
		return "", nil
	case codes[1] < firstOfCube:
		return colours[codes[1]%8], codes[2:]
	case codes[1] < firstGrey:
		n := codes[1] - firstOfCube
		return nearest(n/36*cubeStep, n/6%6*cubeStep, n%6*cubeStep), codes[2:]
	}
	return "", codes[2:]
}

// nearest counts each part that has most of the strength of the strongest.
func nearest(red, green, blue int) Colour {
	strongest := max(red, green, blue)
	number := 0
	for bit, part := range []int{red, green, blue} {
		if part*3 > strongest*2 {
			number |= 1 << bit
		}
	}
	return colours[number]
}
