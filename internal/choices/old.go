package choices

// CheckGenerator is OLD.
func CheckGenerator(values Values) error {
	_, err := Record{data: values}.Settings(Generator)
	return err
}
